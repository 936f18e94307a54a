features:
  sizes:
    source: sizes.csv
    entity: c
    numeric:
    - size
    categorical:
    - kind
models:
  ctr:
    label: y
    source:
      path: rows.csv
      derive:
        x: x / 10
    numeric:
    - x
    categorical:
    - c
    lists:
    - tags
    features:
    - sizes
    model:
      dim: 2
      buckets: 4
      hidden:
      - 4
      list_groups: 2
    train:
      epochs: 4
    split:
      holdout: holdout.csv
  segments:
    task: segments
    label: s
    source: rows.csv
    numeric:
    - x
    categorical:
    - c
    lists:
    - tags
    features:
    - sizes
    model:
      dim: 2
      buckets: 4
      hidden:
      - 4
      list_groups: 2
    train:
      epochs: 4
