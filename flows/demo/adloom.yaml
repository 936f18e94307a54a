# An example project on simulated data. Copy this folder, and point each source at your own files.
name: demo-ads
now: data  # the present is the newest event. With a live feed, remove this line to follow the clock.

features:  # Feast feature views: joined as of each event in training, and looked up online when serving
  user_profile:
    source: data/users.parquet
    entity: user_id
    timestamp: updated_at
    ttl: 90d
    numeric: [age, income, visits]
    categorical: [country, interest]
  ad_details:  # no timestamp: a static table
    source: data/ads.parquet
    entity: ad_id
    numeric: [price]
    categorical: [category]

models:
  ctr:
    task: click
    source: data/impressions/
    label: clicked
    timestamp: shown_at
    numeric: [bid]  # sent with the request
    categorical: [ad_id, slot, device]  # ads come and go, so ad_id also gets its history
    features: [user_profile, ad_details]  # looked up by user_id and ad_id
    group: user_id  # rows that belong together, in the gate's errors and in a canary
    gate: {min_auc: 0.65, slices: [slot]}
    schedule: "0 3 * * *"  # while `adloom up` runs
  segments:
    task: segments
    source: data/memberships.parquet
    label: segments
    timestamp: as_of
    features: [user_profile]
