# MovieLens-100k, from GroupLens (https://grouplens.org/datasets/movielens/100k/). Unzip it into examples/data.
# Its single days are tiny and uneven, so run it every 14 days:
#   daybreak run examples/movielens.yaml --day 1997-11-15, then 1997-11-29, 1997-12-13, ...
name: movielens
source:
  path: data/ml-100k/u.data
  columns: [user, item, rating, ts]
  timestamp: ts
  joins:
    - path: data/ml-100k/u.user
      key: user
      columns: [user, age, gender, occupation, zip]
    - path: data/ml-100k/u.item
      key: item
      separator: "|"
      columns: [item, title, released, video_released, url, genre_unknown, genre_action, genre_adventure,
                genre_animation, genre_children, genre_comedy, genre_crime, genre_documentary, genre_drama,
                genre_fantasy, genre_noir, genre_horror, genre_musical, genre_mystery, genre_romance, genre_scifi,
                genre_thriller, genre_war, genre_western]
  derive:
    year: try_cast(right(released, 4) AS int)
label: rating > 3
features:
  numeric:
    - {name: age, transform: standardise}
    - {name: year, transform: standardise}
    - {name: "genre_*", transform: none}
  categorical: [user, item, gender, occupation]
holdout: {days: 14}
train: {window_days: 60}
