"""Decides whether data may be used. Start at `checks`, which says what a check is.

| what is checked | where |
| --- | --- |
| structure: columns, types and classes | `checks` |
| when rows came | `times`, with `strays` and `missing_days`; `silences` |
| a view's entities | `entities` |
| drift from the data that was accepted before | `drift`, with `slices`, `statistics`, `volume` and `baselines` |
| the user's own expectations | `user_expectations` |

`expectations` has Great Expectations judge the checks, and `suites` saves them for users to open.
"""
