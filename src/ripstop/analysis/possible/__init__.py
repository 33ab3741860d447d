"""Reasoning about every pod that could exist.

There are too many to list: n selectors can tell 2**n kinds of pod apart. So `examples` picks a few
that show what each selector means, and `search` finds one with a wanted verdict, or proves that
there is none. What they give is then judged like any other workload.
"""
