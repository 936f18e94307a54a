models:
  text:
    source:
      path: rows.csv
      separator: ;
      rename:
        position: slot
      derive:
        price: REPLACE(REPLACE(CAST("price" AS VARCHAR), '.', ''), ',', '.')
        bid: bid / 100
        place: CONCAT(site, '/', slot)
    numeric:
    - bid
    - price
    categorical:
    - place
    label: y
    model: &id001
      dim: 2
      buckets: 4
      hidden:
      - 4
    train: &id002
      epochs: 4
      l2: 0
      numeric_l2: 0
  parquet:
    source:
      path: rows.parquet
      derive:
        bid: bid / 100
        place: CONCAT(site, '/', slot)
        hour: EXTRACT(hour FROM t)
    numeric:
    - bid
    - price
    - hour
    categorical:
    - place
    label: y
    model: *id001
    train: *id002
