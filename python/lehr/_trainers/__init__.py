"""What lehr.lightning, lehr.transformers and lehr.composer share.

Each decides once, as training starts, between two ways. The whole step takes the place of the trainer's forward pass,
backward pass, exchange, clipping and update. Otherwise the trainer's own loop runs, and the backend compiles the model.
"""
