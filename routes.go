package main

// A route is one row of the API. A request reaches its handler only after it
// has passed the row's access rule, query names and body cap, in that order.
type route struct {
	pattern string
	access  accessRule
	query   string // the parameters it takes, separated by spaces
	maxBody int
	handle  func(*server, *call) error
}

const noBody = 0

func apiRoutes() []route {
	return []route{
		{"POST /usage", machineOnly, "", maxBodyBytes, (*server).record},
		{"POST /usage/check", machineOnly, "", maxBodyBytes, (*server).check},
		{"POST /usage/consume", machineOnly, "", maxBodyBytes, (*server).consume},
		{"POST /usage/batch", machineOnly, "", maxBatchBytes, (*server).recordBatch},
		{"POST /holds", machineOnly, "", maxBodyBytes, (*server).hold},
		{"POST /holds/{hold_id}/settle", machineOnly, "", maxBodyBytes, (*server).settle},
		{"DELETE /holds/{hold_id}", machineOnly, "", noBody, (*server).releaseHold},
		{"GET " + gatePath, machineOnly, "", noBody, (*server).gate},
		{"GET " + nginxGatePath, machineOnly, "", noBody, (*server).gate},

		{"GET /me", keyHolderOnly, "", noBody, (*server).status},
		{"GET /quotas/{id}", readerOrTrusted, "", noBody, (*server).status},
		{"GET /usage/{id}/breakdown", readerOnly, "date from to", noBody, (*server).breakdown},
		{"GET /usage/{id}/events", readerOnly, "date cursor limit", noBody, (*server).listEvents},

		{"POST /quotas", adminOnly, "", maxBodyBytes, (*server).setQuota},
		{"GET /quotas", adminOnly, "cursor limit", noBody, (*server).listQuotas},
		{"DELETE /quotas/{id}", adminOnly, "", noBody, (*server).deleteQuota},
		{"PUT /plans/{name}", adminOnly, "", maxBodyBytes, (*server).setPlan},
		{"GET /plans/{name}", adminOnly, "", noBody, (*server).getPlan},
		{"GET /plans", adminOnly, "", noBody, (*server).listPlans},
		{"DELETE /plans/{name}", adminOnly, "", noBody, (*server).deletePlan},
		{"POST /keys", adminOnly, "", maxBodyBytes, (*server).createKey},
		{"GET /keys", adminOnly, "user_id cursor limit", noBody, (*server).listKeys},
		{"DELETE /keys/{key_id}", adminOnly, "", noBody, (*server).revokeKey},
		{"POST /usage/{id}/events/{event_id}/void", adminOnly, "", maxBodyBytes, (*server).voidEvent},
		{"POST /usage/close", adminOnly, "", maxBodyBytes, (*server).closeDays},
		{"POST /usage/reopen", adminOnly, "", noBody, (*server).reopenDays},
		{"GET /usage/export", adminOnly, "from to period group format", noBody, (*server).export},
		{"GET /usage/overview", adminOnly, "from to limit", noBody, (*server).overview},
		{"GET /audit", adminOnly, "cursor limit", noBody, (*server).listAudit},
		{"GET /backup", adminOnly, "", noBody, (*server).backup},

		{"GET /ui", anyone, "", noBody, (*server).usagePage},
		{"GET /ui/{file...}", anyone, "", noBody, (*server).usagePageFile},
		{"GET /openapi.json", anyone, "", noBody, (*server).openAPI},
	}
}
