# Traefik's static configuration. The gate itself is in traefik-gate.yml.
#
# Lines marked "balancer" are an option: see docs/gateways.md.

global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  api:
    address: 127.0.0.1:8000
    asDefault: true
    http:
      # At the default, ?a=b;c reaches the API as ?a=b&c.
      encodeQuerySemicolons: true
    #balancer forwardedHeaders:
    #balancer   trustedIPs: [10.0.0.1]

  # Traefik calls itself here: see the last routers in traefik-gate.yml. Keep it on loopback.
  meterd:
    address: 127.0.0.1:8001
    forwardedHeaders:
      trustedIPs: [127.0.0.1]
      notAppendXForwardedFor: true

ping:
  manualRouting: true

providers:
  # At the default, every request gets 404 for the first two seconds.
  providersThrottleDuration: 10ms
  file:
    filename: traefik-gate.yml # relative to the working directory
