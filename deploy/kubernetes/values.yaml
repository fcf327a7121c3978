# Values for Dagster's own chart, at the version of `dagster` in requirements.lock. Each run is a pod.
x-image: &image
  repository: lakehouse # Where you pushed the image.
  tag: "1"
  pullPolicy: IfNotPresent

x-secrets: &secrets
  - name: lakehouse-storage

global:
  dagsterHome: /opt/lakehouse/local # The image's user cannot write to the chart's default.
  postgresqlSecretName: lakehouse-postgres
generatePostgresqlPasswordSecret: false

# The chart's own Postgres has a default password.
postgresql:
  enabled: false
  postgresqlHost: postgres # Your server.
  postgresqlUsername: lakehouse
  postgresqlDatabase: dagster
  postgresqlScheme: postgresql+psycopg2

dagster-user-deployments:
  enabled: true
  deployments:
    - name: lakehouse
      image: *image
      dagsterApiGrpcArgs: [--module-name, lakehouse.definitions]
      port: 4000
      envSecrets:
        - name: lakehouse-storage
        - name: lakehouse-project
      # Commands in this pod use the release's instance. The chart's `includeInstance` has the same purpose.
      volumes:
        - name: instance
          configMap:
            name: dagster-instance # For a release named `dagster`.
      volumeMounts:
        - name: instance
          mountPath: /opt/lakehouse/local/dagster.yaml
          subPath: dagster.yaml
      includeConfigInLaunchedRuns:
        enabled: true

dagsterWebserver:
  nameOverride: dagster-webserver # proxy.yaml names its services.
  image: *image
  envSecrets: *secrets
  enableReadOnly: true
  service:
    type: ClusterIP
    port: 3000
  readinessProbe:
    httpGet:
      path: /server_info
      port: 3000 # It does not follow the service's.

dagsterDaemon:
  image: *image
  envSecrets: *secrets
  runMonitoring:
    enabled: true
    pollIntervalSeconds: 30
    startTimeoutSeconds: 600
    cancelTimeoutSeconds: 120
    maxRuntimeSeconds: 86400
    freeSlotsAfterRunEndSeconds: 60
  runRetries:
    enabled: true
    maxRetries: 3
    retryOnAssetOrOpFailure: false

concurrency:
  enabled: true
  runs:
    maxConcurrentRuns: 16
  pools:
    granularity: run
    defaultLimit: 1

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      resources:
        requests:
          cpu: "1"
          memory: 2Gi

computeLogManager:
  type: S3ComputeLogManager
  config:
    s3ComputeLogManager:
      bucket:
        env: LOGS_BUCKET
      endpointUrl:
        env: LAKE_ENDPOINT
      prefix: logs
      skipEmptyFiles: true
      uploadInterval: 30

additionalInstanceConfig:
  instance_class:
    module: lakehouse.orchestration.backfills
    class: Instance

retention:
  enabled: true # Skipped sensor ticks go after 7 days.

# The chart's ingress would bypass the login. Publish the service of proxy.yaml instead.
ingress:
  enabled: false

telemetry:
  enabled: false
