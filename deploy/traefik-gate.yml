# Traefik in front of an API, with meterd as its gate. Start Traefik with
# MACHINE_KEY in its environment, and meterd with TRUSTED_PROXIES=127.0.0.1.
#
# Lines marked "login" or "preflight" are options: see docs/gateways.md.

http:
  routers:
    api:
      rule: PathPrefix(`/`)
      service: api
      middlewares: [no-upgrade, meterd]

    api-websocket:
      rule: PathPrefix(`/`) && HeaderRegexp(`Upgrade`, `^(?i)websocket$`)
      service: api
      middlewares: [meterd]

    # A preflight has no body, upgrade or other method.
    #preflight api-preflight:
    #preflight   rule: >-
    #preflight     Method(`OPTIONS`) && HeaderRegexp(`Origin`, `.`) && HeaderRegexp(`Access-Control-Request-Method`, `.`)
    #preflight     && !HeaderRegexp(`Content-Length`, `[^0]`) && !HeaderRegexp(`Upgrade`, `.`)
    #preflight     && !HeaderRegexp(`X-HTTP-Method-Override`, `.`) && !HeaderRegexp(`X-HTTP-Method`, `.`)
    #preflight     && !HeaderRegexp(`X-Method-Override`, `.`)
    #preflight   service: api
    #preflight   middlewares: [no-body, ungated]

    # The usage page and a key holder's own figures, free of charge.
    meterd-reads:
      rule: >-
        (Method(`GET`) || Method(`HEAD`))
        && PathRegexp(`^/_meterd/(me|ui(/|/[\w-]+\.\w+)?|usage/[^/]+/(breakdown|events))$`)
      priority: 10001
      service: meterd
      middlewares: [meterd-prefix, drop-claims, drop-keys, meterd-retry]

    meterd-other:
      rule: PathPrefix(`/_meterd/`)
      priority: 10000
      service: noop@internal
      middlewares: [forbid]

    # forwardAuth cannot try again, so it reaches meterd through this router, which can.
    meterd-gate:
      entryPoints: [meterd]
      rule: Path(`/gate`)
      service: meterd
      middlewares: [meterd-retry]

    meterd-ping:
      entryPoints: [meterd]
      rule: Path(`/ping`)
      service: ping@internal

  services:
    api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000

    meterd:
      loadBalancer:
        serversTransport: meterd
        servers:
          - url: http://127.0.0.1:8080

  serversTransports:
    meterd:
      forwardingTimeouts:
        dialTimeout: 2s
        responseHeaderTimeout: 10s

  middlewares:
    # Give routers this chain and never a part of it: one step adds the
    # machine key to the request, and only the last takes it off again.
    meterd:
      chain:
        middlewares:
          - drop-claims
          - meterd-before
          #login - login
          - meterd-gate
          - meterd-after

    # Give this to every router that reaches your API without the gate.
    ungated:
      chain:
        middlewares: [no-upgrade, drop-claims, drop-aliases]

    drop-claims:
      headers:
        # An empty value removes what the client sent.
        customRequestHeaders:
          X-User-Id: ""
          X-Gate-User: ""
          X-Gate-Request-Id: ""
          X-Forwarded-Method: ""
          X-Forwarded-Uri: ""
          Forwarded: ""

    # Back ends would read a client's X_User_Id or X.User.Id as X-User-Id. Only
    # forwardAuth can remove headers by a pattern, so this one asks Traefik's own ping.
    drop-aliases:
      forwardAuth:
        address: http://127.0.0.1:8001/ping
        trustForwardHeader: false
        maxResponseBodySize: 4096
        authResponseHeadersRegex: "[^0-9A-Za-z-]"

    # After any upgrade but a WebSocket, such as h2c, a client could send requests that Traefik never sees.
    no-upgrade:
      headers:
        customRequestHeaders:
          Upgrade: ""

    #preflight no-body:
    #preflight   buffering:
    #preflight     maxRequestBodyBytes: 1

    meterd-before:
      headers:
        customRequestHeaders:
          X-Machine-Key: '{{ env "MACHINE_KEY" }}'

    #login login:
    #login   basicAuth:
    #login     usersFile: /etc/traefik/api.htpasswd
    #login     headerField: X-Gate-User

    meterd-gate:
      forwardAuth:
        address: http://127.0.0.1:8001/gate
        # This keeps a trusted balancer's X-Forwarded-For. The entry point drops anyone else's.
        trustForwardHeader: true
        maxResponseBodySize: 4096
        # The gate gets only these, so a client cannot send it a request id.
        authRequestHeaders:
          [Authorization, X-API-Key, X-Machine-Key, X-Gate-User, X-HTTP-Method-Override, X-HTTP-Method, X-Method-Override]
        authResponseHeaders: [X-User-Id]
        # This does what drop-aliases does.
        authResponseHeadersRegex: "[^0-9A-Za-z-]"

    meterd-after:
      headers:
        customRequestHeaders:
          X-Machine-Key: ""
          X-Gate-User: ""

    # This bridges a restart. A call that timed out (504) may yet be charged, so it is not sent again.
    meterd-retry:
      retry:
        status: ["502"]
        attempts: 60
        initialInterval: 50ms
        timeout: 3s
        maxRequestBodyBytes: 1

    meterd-prefix:
      stripPrefix:
        prefixes: [/_meterd]

    drop-keys:
      headers:
        customRequestHeaders:
          X-Admin-Key: ""
          X-Machine-Key: ""

    # No client has this address, so all get 403.
    forbid:
      ipAllowList:
        sourceRange: [0.0.0.0/32]
