"""Values and columns to payloads.

`packing` turns values into packed features, by one set of null and range rules, and `assembly`
joins those into Examples. Everything that writes records goes through both: `encoder` for dicts,
`batch_encoder` for columns, and the table formats in `interop`.
"""
