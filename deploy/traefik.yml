# Traefik's static configuration. The gate itself is in traefik-gate.yml.

global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  api:
    address: 127.0.0.1:8000

providers:
  # At the default, every request gets 404 for the first two seconds.
  providersThrottleDuration: 10ms
  file:
    filename: traefik-gate.yml # relative to the working directory
