package e2e

import (
	"crypto/sha256"
	"fmt"
)

// sellMeters is the tour of meters, grants, pools, invoices and erasure.
func (tour *specTour) sellMeters() {
	admin := tour.admin()
	admin(200, "PUT /meters/input", admin(200, "PUT /meters/input", `{"unit":"tokens"}`).body)
	admin(200, "PUT /meters/spare", `{}`)
	admin(200, "GET /meters", "")
	admin(204, "DELETE /meters/spare", "")
	admin(404, "DELETE /meters/spare", "")
	plan := admin(200, "PUT /plans/team", `{"endpoint_limits":{"video":0},"limits":[{"meter":"input","per":"month","limit":0,"stop_all":true},
		{"meter":"input","per":"minute","limit":50,"enforce":false},{"meter":"calls","per":"day","limit":"unlimited","endpoint":"chat"}]}`)
	admin(200, "PUT /plans/team", plan.body)
	admin(409, "DELETE /meters/input", "")
	admin(200, "POST /quotas", fmt.Sprintf(`{"user_id":"org","plan":"team","next_plan":"pro","next_plan_on":%q,"cycle_start":%q}`, dateFromToday(14), dateFromToday(-3)))
	admin(200, "POST /quotas?dry_run=true", `{"user_id":8,"parent":"org"}`)
	admin(200, "POST /quotas", `{"user_id":8,"parent":"org","rate_limit":99,"rate_window_seconds":7,"limits":[{"meter":"input","per":"day","limit":500}]}`)
	admin(200, "GET /quotas?parent=org", "")

	const pack = `{"user_id":"org","meter":"input","quantity":100,"expires_at":"2999-01-01T00:00:00Z","reason":"order 1","idempotency_key":"g"}`
	admin(201, "POST /grants", pack)
	withdraw := "DELETE /grants/" + decode[struct {
		ID string `json:"grant_id"`
	}](tour.t, admin(201, "POST /grants", pack)).ID
	tour.useMeters()
	tour.readMeters()
	admin(204, withdraw, "")
	admin(404, "DELETE /grants/"+unknownID, "")
	tour.readMeters()

	admin(409, "DELETE /users/org", "")
	admin(200, "GET /audit", "")
	admin(200, "DELETE /users/8", "")
	tour.readMeters()
}

func (tour *specTour) useMeters() {
	admin, machine := tour.admin(), tour.machine()
	imported := fmt.Sprintf(`{"user_id":8,"key_sha256":"%x"}`, sha256.Sum256([]byte("sk-from-elsewhere")))
	admin(201, "POST /keys", imported)
	admin(409, "POST /keys", imported)
	tour.proxy("sk-from-elsewhere", "/orders")(200, "GET /gate", "")
	const small, large = `{"user_id":8,"endpoint":"chat","quantities":{"input":30},"idempotency_key":"s"}`, `{"user_id":8,"endpoint":"chat","quantities":{"input":900}}`
	machine(200, "POST /usage/consume/batch", `{"events":[`+small+","+small+","+large+`]}`)
	machine(200, "POST /usage/check", large)
	machine(429, "POST /usage/consume", large)
	machine(201, "POST /usage", `{"user_id":8,"endpoint":"chat","quantities":{"input":1}}`)
	hold := decode[struct {
		ID string `json:"hold_id"`
	}](tour.t, machine(201, "POST /holds", `{"user_id":8,"endpoint":"chat","quantities":{"input":40}}`))
	settled := decode[struct {
		ID string `json:"event_id"`
	}](tour.t, machine(200, "POST /holds/"+hold.ID+"/settle", `{"quantities":{"input":35}}`))
	admin(200, "POST /usage/8/events/"+settled.ID+"/void", `{"reason":"the model failed"}`)
}

func (tour *specTour) readMeters() {
	days := "from=" + dateFromToday(-1) + "&to=" + dateFromToday(1)
	period := "/usage/export?period=" + dateFromToday(-3)[:len("2006-01")]
	for _, path := range []string{
		"/quotas/8", "/quotas/org", "/grants?user_id=org", "/usage/8/events?" + days, "/usage/org/breakdown", "/usage/org/breakdown?" + days,
		"/usage/overview", "/usage/overview?state=refused", period + "&group=meter", period + "&group=endpoint&user_id=org",
		period + "&group=meter&format=jsonl", period + "&group=endpoint&format=jsonl",
	} {
		tour.admin()(200, "GET "+path, "")
	}
}
