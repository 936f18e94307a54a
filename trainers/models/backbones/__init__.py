"""Click backbones: from field embeddings (batch, fields, dim) to logits (batch, 1).

To add one, write `<name>.py` with a class `Backbone`, and add the name to `Backbone` in `trainers/settings.py`.
A backbone with `wide = True` has each field's first-order weight added to its logit.
"""
