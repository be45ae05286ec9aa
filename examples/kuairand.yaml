# KuaiRand-Pure (https://kuairand.com/; Kuaishou, Gao et al., CIKM 2022; CC BY-SA 4.0): impressions of short videos.
# Cut its standard log into a file for each day in Shanghai, and put the tables of users and videos beside the folder:
#   daybreak run examples/kuairand.yaml --from 2022-04-25 --to 2022-05-05
# The log's other 0/1 columns and its play and stay times are outcomes. As features they would give the label away.
# A history may read them, as it covers only earlier days.
name: kuairand
timezone: Asia/Shanghai
source:
  path: data/kuairand/logs/{day}/log.csv*
  timestamp: time_ms
  joins:
    - {path: data/kuairand/users.csv*, key: user_id}
    - {path: data/kuairand/videos.csv*, key: video_id}
tasks:
  click: {label: is_click}
  like: {label: is_like}
  long_view: {label: long_view}
  watch: {label: play_time_ms / 1000, kind: number}
features:
  numeric: [duration_ms, register_days]
  categorical: [user_id, video_id, tab, author_id, upload_type, user_active_degree]
  history:
    - {name: clicked, by: user_id, of: video_id, where: is_click, last: 50}
    - {name: user_rate, by: [user_id, tab], mean: is_click, days: 14}
    - {name: user_watch, by: user_id, mean: play_time_ms, days: 14}
    - {name: video_rate, by: video_id, mean: is_click, days: 14}
    - {name: video_shown, by: video_id, days: 3}
