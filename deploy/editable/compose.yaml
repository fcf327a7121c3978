# Added to compose.yaml, this runs the project's own folder in place of the image's copy of it.
# The portal's edits and uploads then last. The user with the id 1000 must own that folder.
services:
  code:
    volumes: &project
      - ${PROJECT}:/opt/lakehouse/project
    env_file: !reset [] # It is read from the folder, so a password that the portal saves counts at once.
    # Unlike `dagster api grpc`, this can reload the project.
    command: dagster code-server start --host 0.0.0.0 --port 4000 --module-name lakehouse.definitions

  portal:
    volumes: *project
    env_file: !reset []
    command: lakehouse portal --behind-proxy 0.0.0.0 --port 3002 --dagster http://webserver:3000
