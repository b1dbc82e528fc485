"""Fault scenarios for anything that claims to replace torch.utils.data.DataLoader. Linux only.

    python -m gauntlet --loader MODULE:CLASS [--only NAME,...] [--list] [--verbose]

A scenario is a *body*, which uses the loader through the stock constructor arguments and runs in
its own process and session, and an *observer*, which watches that process from the runner and may
signal it. Each scenario asserts what a user would ideally see, not what any existing loader does.
"""
