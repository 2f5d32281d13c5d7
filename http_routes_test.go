package main

import (
	"strconv"
	"strings"
	"testing"
)

// accessMatrix is the status of a valid request to each route, about user 7,
// with each kind of credential. It is written out so that it cannot inherit a
// mistake from the route table.
const accessMatrix = `
route                                      none wrong admin machine machine=7 machine=8 key7 key8 claim7 trusted trusted=7 trusted=8 proxied=7
POST /usage                                401  401   401   201     201       201       401  401  401    401     401       401       401
POST /usage/check                          401  401   401   200     200       200       401  401  401    401     401       401       401
POST /usage/consume                        401  401   401   200     200       200       401  401  401    401     401       401       401
POST /usage/batch                          401  401   401   200     200       200       401  401  401    401     401       401       401
POST /usage/consume/batch                  401  401   401   200     200       200       401  401  401    401     401       401       401
POST /holds                                401  401   401   201     201       201       401  401  401    401     401       401       401
POST /holds/{hold_id}/settle               401  401   401   200     200       200       401  401  401    401     401       401       401
DELETE /holds/{hold_id}                    401  401   401   204     204       204       401  401  401    401     401       401       401
GET /gate                                  401  401   401   200     200       200       401  401  401    401     401       401       401
GET /gate/nginx                            401  401   401   200     200       200       401  401  401    401     401       401       401
GET /me                                    401  401   401   401     401       401       200  200  401    401     401       401       401
GET /quotas/{id}                           403  403   200   200     200       403       200  403  403    200     200       403       403
GET /usage/{id}/breakdown                  403  403   200   200     200       403       200  403  403    403     200       403       403
GET /usage/{id}/events                     403  403   200   200     200       403       200  403  403    403     200       403       403
POST /quotas                               401  401   200   401     401       401       401  401  401    401     401       401       401
GET /quotas                                401  401   200   401     401       401       401  401  401    401     401       401       401
DELETE /quotas/{id}                        401  401   204   401     401       401       401  401  401    401     401       401       401
PUT /plans/{name}                          401  401   200   401     401       401       401  401  401    401     401       401       401
GET /plans/{name}                          401  401   200   401     401       401       401  401  401    401     401       401       401
GET /plans                                 401  401   200   401     401       401       401  401  401    401     401       401       401
DELETE /plans/{name}                       401  401   204   401     401       401       401  401  401    401     401       401       401
PUT /meters/{name}                         401  401   200   401     401       401       401  401  401    401     401       401       401
GET /meters                                401  401   200   401     401       401       401  401  401    401     401       401       401
DELETE /meters/{name}                      401  401   204   401     401       401       401  401  401    401     401       401       401
POST /grants                               401  401   201   401     401       401       401  401  401    401     401       401       401
GET /grants                                401  401   200   401     401       401       401  401  401    401     401       401       401
DELETE /grants/{grant_id}                  401  401   204   401     401       401       401  401  401    401     401       401       401
DELETE /users/{id}                         401  401   200   401     401       401       401  401  401    401     401       401       401
POST /keys                                 401  401   201   401     401       401       401  401  401    401     401       401       401
GET /keys                                  401  401   200   401     401       401       401  401  401    401     401       401       401
DELETE /keys/{key_id}                      401  401   204   401     401       401       401  401  401    401     401       401       401
POST /usage/{id}/events/{event_id}/void    401  401   200   401     401       401       401  401  401    401     401       401       401
POST /usage/close                          401  401   200   401     401       401       401  401  401    401     401       401       401
POST /usage/reopen                         401  401   409   401     401       401       401  401  401    401     401       401       401
GET /usage/export                          401  401   200   401     401       401       401  401  401    401     401       401       401
GET /usage/overview                        401  401   200   401     401       401       401  401  401    401     401       401       401
GET /audit                                 401  401   200   401     401       401       401  401  401    401     401       401       401
GET /backup                                401  401   200   401     401       401       401  401  401    401     401       401       401
GET /ui                                    200  200   200   200     200       200       200  200  200    200     200       200       200
GET /ui/{file...}                          200  200   200   200     200       200       200  200  200    200     200       200       200
GET /openapi.json                          200  200   200   200     200       200       200  200  200    200     200       200       200
`

var validBodies = map[string]string{
	"POST /usage":                             usageBody("7", "a"),
	"POST /usage/check":                       usageBody("7", "a"),
	"POST /usage/consume":                     usageBody("7", "a"),
	"POST /usage/batch":                       `{"events":[` + usageBody("7", "a") + `]}`,
	"POST /usage/consume/batch":               `{"events":[` + usageBody("7", "a") + `]}`,
	"POST /holds":                             usageBody("7", "a", quantity(1)),
	"POST /holds/{hold_id}/settle":            `{"quantity":1}`,
	"POST /quotas":                            quotaBody,
	"PUT /plans/{name}":                       `{"daily_limit":5}`,
	"PUT /meters/{name}":                      `{}`,
	"POST /grants":                            `{"user_id":7,"meter":"units","quantity":1}`,
	"POST /keys":                              `{"user_id":7}`,
	"POST /usage/{id}/events/{event_id}/void": `{"reason":"wrong"}`,
	"POST /usage/close":                       `{"through":"2027-03-01"}`,
}

func TestEveryRouteWithEveryCredential(t *testing.T) {
	r := newRig(t, "TRUSTED_CALLERS=10.0.0.1", "GATE_USER_HEADER=X-Login")
	trusted := r.stranger().from("10.0.0.1:1")
	credentials := map[string]caller{
		"none":  r.stranger(),
		"wrong": r.stranger().with("X-Admin-Key", testMachineKey, "X-Machine-Key", testAdminKey, "X-Api-Key", apiKeyPrefix+"X"),
		"admin": r.admin(), "machine": r.machine(), "machine=7": r.machine().with("X-User-Id", "7"), "machine=8": r.machine().with("X-User-Id", "8"),
		"key7": r.holderOf("7"), "key8": r.holderOf("8"), "claim7": r.stranger().with("X-User-Id", "7"),
		"trusted": trusted, "trusted=7": trusted.with("X-User-Id", "7"), "trusted=8": trusted.with("X-User-Id", "8"),
		"proxied=7": trusted.with("X-User-Id", "7", "X-Forwarded-For", "10.0.0.1"),
	}
	lines := strings.Split(strings.TrimSpace(accessMatrix), "\n")
	columns, rows := strings.Fields(lines[0])[1:], map[string][]string{}
	for _, line := range lines[1:] {
		cells := strings.Fields(line)
		rows[cells[0]+" "+cells[1]] = cells[2:]
	}
	equal(t, "rows in the matrix", len(rows), len(r.server.routes()))

	for _, route := range r.server.routes() {
		equal(t, "cells for "+route.pattern, len(rows[route.pattern]), len(credentials))
		r.admin().put("/plans/pro", "{}").want(200)
		r.admin().put("/meters/pro", "{}").want(200)
		r.setQuota("7", `"monthly_limit":1000`)
		_, keyID := r.newKey("7")
		method, target, _ := strings.Cut(strings.NewReplacer(
			"/users/{id}", "/users/9", "GET /grants", "GET /grants?user_id=7", "{grant_id}", r.grant("7", "units", 1).field("grant_id"),
			"{id}", "7", "{name}", "pro", "{file...}", "index.html", "{key_id}", keyID, "/export", "/export?period=2027-03",
			"{hold_id}", r.hold("7", 1).field("hold_id"), "{event_id}", r.record("7", "a").field("event_id"),
		).Replace(route.pattern), " ")
		for i, column := range columns {
			want, err := strconv.Atoi(rows[route.pattern][i])
			must(t, err)
			attempt := func() {
				c := credentials[column].with("X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/", "X-Login", "7")
				equal(t, route.pattern+" as "+column, c.send(method, target, validBodies[route.pattern]).status, want)
			}
			if want >= 400 {
				r.unchanged(attempt)
			} else {
				attempt()
			}
		}
	}
}

func TestRouteWithNoRuleCannotBeServed(t *testing.T) {
	r := newRig(t)
	defer func() { equal(t, "registering it panicked", recover() != nil, true) }()
	r.server.register(route{pattern: "GET /open", serve: typed(parseAssetName, readAsset)})
}
