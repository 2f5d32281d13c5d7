package main

// A route is one row of the API. A request reaches its handler only after it
// has passed the row's access rule, query names, body cap and turn, in that order.
type route struct {
	pattern string
	access  accessRule
	query   string // the parameters that it takes, separated by spaces
	maxBody int
	turn    turnKind
	serve   handler
}

const noBody = 0

// A turnKind says which queue a route's calls wait in. The queues bound the memory and processor time of large calls.
type turnKind uint8

const (
	noTurn turnKind = iota
	reportTurn
	batchTurn
)

func (s *server) routes() []route {
	gate, status, file := typed(s.parseGate, s.gate), typed(parseStatus, s.status), typed(parseAssetName, readAsset)
	return []route{
		{"POST /usage", machineOnly, "", maxBodyBytes, noTurn, typed(recordForm.parseWrite, s.record)},
		{"POST /usage/check", machineOnly, "", maxBodyBytes, noTurn, typed(checkForm.parse, s.check)},
		{"POST /usage/consume", machineOnly, "", maxBodyBytes, noTurn, typed(consumeForm.parseWrite, s.consume)},
		{"POST /usage/batch", machineOnly, "", maxBatchBytes, batchTurn, typed(parseBatch, s.recordBatch)},
		{"POST /holds", machineOnly, "", maxBodyBytes, noTurn, typed(holdForm.parseWrite, s.hold)},
		{"POST /holds/{hold_id}/settle", machineOnly, "", maxBodyBytes, noTurn, typed(s.parseSettle, s.record)},
		{"DELETE /holds/{hold_id}", machineOnly, "", noBody, noTurn, typed(s.parseHoldPath, s.releaseHold)},
		{"GET " + gatePath, machineOnly, "", noBody, noTurn, gate},
		{"GET " + nginxGatePath, machineOnly, "", noBody, noTurn, gate},

		{"GET /me", keyHolderOnly, "", noBody, noTurn, status},
		{"GET /quotas/{id}", readerOrTrusted, "", noBody, noTurn, status},
		{"GET /usage/{id}/breakdown", readerOnly, "date from to", noBody, reportTurn, typed(parseReport, s.breakdown)},
		{"GET /usage/{id}/events", readerOnly, "date cursor limit", noBody, reportTurn, typed(parseReport, s.listEvents)},

		{"POST /quotas", adminOnly, "", maxBodyBytes, noTurn, typed(byAdmin(parseQuota), s.setQuota)},
		{"GET /quotas", adminOnly, "cursor limit", noBody, noTurn, typed(parseQuotaList, s.listQuotas)},
		{"DELETE /quotas/{id}", adminOnly, "", noBody, noTurn, typed(byAdmin((*request).userFromPath), s.deleteQuota)},
		{"PUT /plans/{name}", adminOnly, "", maxBodyBytes, noTurn, typed(byAdmin(parsePlan), s.setPlan)},
		{"GET /plans/{name}", adminOnly, "", noBody, noTurn, typed(parsePlanPath, s.getPlan)},
		{"GET /plans", adminOnly, "", noBody, noTurn, typed(parseNothing, s.listPlans)},
		{"DELETE /plans/{name}", adminOnly, "", noBody, noTurn, typed(byAdmin(parsePlanPath), s.deletePlan)},
		{"POST /keys", adminOnly, "", maxBodyBytes, noTurn, typed(byAdmin(s.parseAPIKey), s.createKey)},
		{"GET /keys", adminOnly, "user_id cursor limit", noBody, noTurn, typed(parseKeyList, s.listKeys)},
		{"DELETE /keys/{key_id}", adminOnly, "", noBody, noTurn, typed(byAdmin(parseKeyPath), s.revokeKey)},
		{"POST /usage/{id}/events/{event_id}/void", adminOnly, "", maxBodyBytes, noTurn, typed(byAdmin(parseVoid), s.voidEvent)},
		{"POST /usage/close", adminOnly, "", maxBodyBytes, noTurn, typed(byAdmin(parseClose), s.closeDays)},
		{"POST /usage/reopen", adminOnly, "", noBody, noTurn, typed(byAdmin(parseNothing), s.reopenDays)},
		{"GET /usage/export", adminOnly, "from to period group format", noBody, noTurn, typed(parseExport, s.export)},
		{"GET /usage/overview", adminOnly, "from to limit", noBody, noTurn, typed(parseReport, s.overview)},
		{"GET /audit", adminOnly, "cursor limit", noBody, noTurn, typed(parseAuditList, s.listAudit)},
		{"GET /backup", adminOnly, "", noBody, noTurn, typed(parseNothing, s.backup)},

		{"GET /ui", anyone, "", noBody, noTurn, file},
		{"GET /ui/{file...}", anyone, "", noBody, noTurn, file},
		{"GET /openapi.json", anyone, "", noBody, noTurn, file},
	}
}
