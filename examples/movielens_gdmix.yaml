# MovieLens-100k, from GroupLens (https://grouplens.org/datasets/movielens/100k/). Unzip it into examples/data.
# A global model, one for each user and one for each film, judged on a random fifth of the ratings:
#   daybreak run examples/movielens_gdmix.yaml
# The comments under `model` turn Daybreak's defaults into GDMix's published recipe.
name: movielens_gdmix
source:
  path: data/ml-100k/u.data
  columns: [user, item, rating, ts]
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
    age: age / 100
    year: try_cast(right(released, 4) AS int) / 2000
label: rating > 3
features:
  numeric:
    - {name: age, transform: none}
    - {name: year, transform: none}
    - {name: "genre_*", transform: none}
  categorical: [gender, occupation]
model:
  kind: gdmix
  # sweeps: 1
  random:
    - entity: user
      features: [year, "genre_*"]
      # l2: 1
      # intercept_l2: 0
    - entity: item
      features: [age, gender, occupation]
      # l2: 1
      # intercept_l2: 0
