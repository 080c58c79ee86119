"""`replay ui`: a debugger in the browser.

`server.py` hands a request to a function in `screens/`, and fills the template that this names. Screens read runs
through `catalog/`, and start new ones through `workbench/`.
"""
