# ZOZO's Open Bandit Dataset (https://research.zozo.com/data.html), seven days of a fashion shop's recommendations:
#   daybreak run examples/open_bandit.yaml --day 2019-11-30
# Its 10,000-row sample has too few clicks to judge a model by, and the gate says so.
name: open_bandit
source:
  path: data/open_bandit/bts/all/all.csv*
  timestamp: timestamp
  joins:
    - {path: data/open_bandit/bts/all/item_context.csv, key: item_id}
label: click
features:
  numeric: [{name: item_feature_0, transform: standardise}, "user-item_affinity_*"]
  categorical: [item_id, position, "user_feature_*", item_feature_1, item_feature_2, item_feature_3]
holdout: {days: 2}
