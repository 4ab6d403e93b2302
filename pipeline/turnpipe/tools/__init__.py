"""The tool loop, which runs a model's calls until it answers.

`loop` decides what happens next, and does no I/O. `turn` asks the model once, and `toolbox` runs
one call, whose value `results` turns into content. `run` drives these in one process, and
`turnpipe.temporal` drives the same three from a workflow and its activities.
"""
