# NVIDIA's settings for DCNv2 on all 24 days of Criteo's Terabyte logs, for 8 GPUs. It has not been run at that size.
# It differs from their recipe: numbers become ln(1 + x), all tables are equally wide and start within ±0.01, and the
# holdout is a random share of all days.
name: criteo_dcnv2
source:
  path: data/criteo_terabyte/day_*
  columns: [click, I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13,
            C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
            C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
label: click
features:
  numeric: ["I*"]
  categorical: [{name: "C*", min_count: 15, max_size: 50000000}]
model:
  kind: dcnv2
  embedding_dim: 128
  bottom_mlp: [512, 256, 128]
  top_mlp: [1024, 1024, 512, 256, 1]
  linear: false
  cross_layers: 3
  cross_rank: 512
train:
  workers: 8
  batch_size: 65536
  epochs: 1
  optimizer: adam
  learning_rate: 0.0001
  warmup_steps: 8000
  decay_start_step: 48000
  decay_steps: 24000
  decay_power: 2
  final_rate_share: 0
  mixed_precision: true
  xla: true
holdout: {fraction: 0.02}
