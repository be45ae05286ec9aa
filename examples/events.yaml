# Impressions and clicks as two hourly streams, with no label in either:
#   python -m daybreak.cli.demo.streams examples/data/events
#   daybreak run examples/events.yaml --day 2026-03-03
name: events
source:
  path: data/events/impressions/{day}/{hour}.csv
  timestamp: ts
  dedupe: [impression]
  events:
    - name: clicked
      path: data/events/clicks/{day}/{hour}.csv
      timezone: America/Los_Angeles   # the zone in which its folders are named
      key: impression
      timestamp: ts
      within: 1h
label: clicked
features:
  numeric: [price]
  categorical: [user, item, device]
  multi_hot: [{name: tags, separator: "|"}]
