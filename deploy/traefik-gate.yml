# Traefik in front of an API, with meterd as its gate. Start Traefik with
# MACHINE_KEY in its environment, and meterd with TRUSTED_PROXIES=127.0.0.1.
#
# Lines marked "login" are an option: see docs/gateways.md.

http:
  routers:
    api:
      rule: PathPrefix(`/`)
      service: api
      middlewares: [meterd]

  services:
    api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000

  middlewares:
    # Give routers this chain and never a part of it: the first step adds the
    # machine key to the request, and only the last takes it off again.
    meterd:
      chain:
        middlewares:
          - meterd-before
          #login - login
          - meterd-gate
          - meterd-after

    meterd-before:
      headers:
        customRequestHeaders:
          X-Machine-Key: '{{ env "MACHINE_KEY" }}'
          # An empty value removes what the client sent.
          X-Gate-User: ""
          X-Forwarded-Method: ""
          X-Forwarded-Uri: ""
          Forwarded: ""
          # Some frameworks would read these as X-User-Id.
          X_User_Id: ""
          X_User-Id: ""
          X-User_Id: ""

    #login login:
    #login   basicAuth:
    #login     usersFile: /etc/traefik/api.htpasswd
    #login     headerField: X-Gate-User

    meterd-gate:
      forwardAuth:
        address: http://127.0.0.1:8080/gate
        # This keeps a trusted balancer's X-Forwarded-For. The entry point drops anyone else's.
        trustForwardHeader: true
        # The gate gets only these, so a client cannot send it a request id.
        authRequestHeaders: [Authorization, X-API-Key, X-Machine-Key, X-Gate-User]
        authResponseHeaders: [X-User-Id]

    meterd-after:
      headers:
        customRequestHeaders:
          X-Machine-Key: ""
