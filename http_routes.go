package main

// A route is one row of the API. A request reaches its handler only after it
// has passed the row's access rule, query names, body cap and turn, in that order.
type route struct {
	pattern string
	access  accessRule
	query   string // the parameters it takes, separated by spaces
	maxBody int
	work    work
	handle  func(*server, *call) error
}

const noBody = 0

// A route's work says which turn it waits for. The turns bound the memory and processor time of large calls.
type work uint8

const (
	lightWork work = iota
	reportWork
	batchWork
	fileWork
)

func apiRoutes() []route {
	return []route{
		{"POST /usage", machineOnly, "", maxBodyBytes, lightWork, (*server).record},
		{"POST /usage/check", machineOnly, "", maxBodyBytes, lightWork, (*server).check},
		{"POST /usage/consume", machineOnly, "", maxBodyBytes, lightWork, (*server).consume},
		{"POST /usage/batch", machineOnly, "", maxBatchBytes, batchWork, (*server).recordBatch},
		{"POST /holds", machineOnly, "", maxBodyBytes, lightWork, (*server).hold},
		{"POST /holds/{hold_id}/settle", machineOnly, "", maxBodyBytes, lightWork, (*server).settle},
		{"DELETE /holds/{hold_id}", machineOnly, "", noBody, lightWork, (*server).releaseHold},
		{"GET " + gatePath, machineOnly, "", noBody, lightWork, (*server).gate},
		{"GET " + nginxGatePath, machineOnly, "", noBody, lightWork, (*server).gate},

		{"GET /me", keyHolderOnly, "", noBody, lightWork, (*server).status},
		{"GET /quotas/{id}", readerOrTrusted, "", noBody, lightWork, (*server).status},
		{"GET /usage/{id}/breakdown", readerOnly, "date from to", noBody, reportWork, (*server).breakdown},
		{"GET /usage/{id}/events", readerOnly, "date cursor limit", noBody, reportWork, (*server).listEvents},

		{"POST /quotas", adminOnly, "", maxBodyBytes, lightWork, (*server).setQuota},
		{"GET /quotas", adminOnly, "cursor limit", noBody, lightWork, (*server).listQuotas},
		{"DELETE /quotas/{id}", adminOnly, "", noBody, lightWork, (*server).deleteQuota},
		{"PUT /plans/{name}", adminOnly, "", maxBodyBytes, lightWork, (*server).setPlan},
		{"GET /plans/{name}", adminOnly, "", noBody, lightWork, (*server).getPlan},
		{"GET /plans", adminOnly, "", noBody, lightWork, (*server).listPlans},
		{"DELETE /plans/{name}", adminOnly, "", noBody, lightWork, (*server).deletePlan},
		{"POST /keys", adminOnly, "", maxBodyBytes, lightWork, (*server).createKey},
		{"GET /keys", adminOnly, "user_id cursor limit", noBody, lightWork, (*server).listKeys},
		{"DELETE /keys/{key_id}", adminOnly, "", noBody, lightWork, (*server).revokeKey},
		{"POST /usage/{id}/events/{event_id}/void", adminOnly, "", maxBodyBytes, lightWork, (*server).voidEvent},
		{"POST /usage/close", adminOnly, "", maxBodyBytes, lightWork, (*server).closeDays},
		{"POST /usage/reopen", adminOnly, "", noBody, lightWork, (*server).reopenDays},
		{"GET /usage/export", adminOnly, "from to period group format", noBody, lightWork, (*server).export},
		{"GET /usage/overview", adminOnly, "from to limit", noBody, lightWork, (*server).overview},
		{"GET /audit", adminOnly, "cursor limit", noBody, lightWork, (*server).listAudit},
		{"GET /backup", adminOnly, "", noBody, lightWork, (*server).backup},

		{"GET /ui", anyone, "", noBody, fileWork, (*server).usagePage},
		{"GET /ui/{file...}", anyone, "", noBody, fileWork, (*server).usagePageFile},
		{"GET /openapi.json", anyone, "", noBody, fileWork, (*server).openAPI},
	}
}
