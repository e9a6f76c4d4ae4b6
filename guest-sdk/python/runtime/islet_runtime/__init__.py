"""The part of a Python component that joins the SDK to the WIT world. It runs only inside the component.

The host saves the interpreter's memory after `runtime.install`, which gives the runtime that takes any agent's source,
and again after `snapshot.prepare`, which gives one agent's component. Whatever they do is free at run time.
"""
