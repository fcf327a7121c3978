"""The forms that change a project or start a run. Only operators reach them."""
