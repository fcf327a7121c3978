"""The portal: pages that show how a project is doing, and forms that change it."""
