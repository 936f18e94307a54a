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
  tower:
    label: y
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
      backbone: nets:Tower
      options:
        width: 4
      dim: 2
      buckets: 4
    train:
      epochs: 4
