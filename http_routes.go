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

// ignoredQuery is for routes that get queries which mean nothing: some proxies leave the client's on a gate call, and links to the page gain trackers.
const ignoredQuery = "*"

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
		{"POST /usage/batch", machineOnly, "", maxBatchBytes, batchTurn, typed(recordForm.parseBatch, s.recordBatch)},
		{"POST /usage/consume/batch", machineOnly, "", maxBatchBytes, batchTurn, typed(consumeForm.parseBatch, s.consumeBatch)},
		{"POST /holds", machineOnly, "", maxBodyBytes, noTurn, typed(holdForm.parseWrite, s.hold)},
		{"POST /holds/{hold_id}/settle", machineOnly, "", maxBodyBytes, noTurn, typed(s.parseSettle, s.record)},
		{"DELETE /holds/{hold_id}", machineOnly, "", noBody, noTurn, typed(s.parseHoldPath, s.releaseHold)},
		{"GET " + gatePath, machineOnly, ignoredQuery, noBody, noTurn, gate},
		{"GET " + nginxGatePath, machineOnly, ignoredQuery, noBody, noTurn, gate},

		{"GET /me", keyHolderOnly, "", noBody, noTurn, status},
		{"GET /quotas/{id}", readerOrTrusted, "", noBody, noTurn, status},
		{"GET /usage/{id}/breakdown", readerOnly, "date from to", noBody, reportTurn, typed(parseReport, s.breakdown)},
		{"GET /usage/{id}/events", readerOnly, "date from to cursor limit", noBody, reportTurn, typed(parseReport, s.listEvents)},

		{"POST /quotas", adminOnly, "dry_run", maxBodyBytes, noTurn, typed(byAdmin(parseQuota), s.setQuota)},
		{"GET /quotas", adminOnly, "parent cursor limit", noBody, noTurn, typed(parseQuotaList, s.listQuotas)},
		{"DELETE /quotas/{id}", adminOnly, "", noBody, noTurn, typed(byAdmin((*request).userFromPath), s.deleteQuota)},
		{"PUT /plans/{name}", adminOnly, "", maxBodyBytes, noTurn, typed(byAdmin(parsePlan), s.setPlan)},
		{"GET /plans/{name}", adminOnly, "", noBody, noTurn, typed(parsePlanPath, s.getPlan)},
		{"GET /plans", adminOnly, "", noBody, noTurn, typed(parseNothing, s.listPlans)},
		{"DELETE /plans/{name}", adminOnly, "", noBody, noTurn, typed(byAdmin(parsePlanPath), s.deletePlan)},
		{"PUT /meters/{name}", adminOnly, "", maxBodyBytes, noTurn, typed(byAdmin(parseMeter), s.declareMeter)},
		{"GET /meters", adminOnly, "", noBody, noTurn, typed(parseNothing, s.listMeters)},
		{"DELETE /meters/{name}", adminOnly, "", noBody, noTurn, typed(byAdmin(parseMeterPath), s.deleteMeter)},
		{"POST /grants", adminOnly, "", maxBodyBytes, noTurn, typed(byAdmin(s.parseGrant), s.addGrant)},
		{"GET /grants", adminOnly, "user_id cursor limit", noBody, noTurn, typed(parseOwnedList, s.listGrants)},
		{"DELETE /grants/{grant_id}", adminOnly, "", noBody, noTurn, typed(byAdmin(parseGrantPath), s.withdrawGrant)},
		{"DELETE /users/{id}", adminOnly, "", noBody, noTurn, typed(byAdmin((*request).userFromPath), s.eraseUser)},
		{"POST /keys", adminOnly, "", maxBodyBytes, noTurn, typed(byAdmin(s.parseAPIKey), s.createKey)},
		{"GET /keys", adminOnly, "user_id cursor limit", noBody, noTurn, typed(parseOwnedList, s.listKeys)},
		{"DELETE /keys/{key_id}", adminOnly, "", noBody, noTurn, typed(byAdmin(parseKeyPath), s.revokeKey)},
		{"POST /usage/{id}/events/{event_id}/void", adminOnly, "", maxBodyBytes, noTurn, typed(byAdmin(parseVoid), s.voidEvent)},
		{"POST /usage/close", adminOnly, "", maxBodyBytes, noTurn, typed(byAdmin(parseClose), s.closeDays)},
		{"POST /usage/reopen", adminOnly, "", noBody, noTurn, typed(byAdmin(parseNothing), s.reopenDays)},
		{"GET /usage/export", adminOnly, "from to period group user_id format", noBody, noTurn, typed(parseExport, s.export)},
		{"GET /usage/overview", adminOnly, "from to state limit", noBody, noTurn, typed(parseOverview, s.overview)},
		{"GET /audit", adminOnly, "cursor limit", noBody, noTurn, typed(parseAuditList, s.listAudit)},
		{"GET /backup", adminOnly, "", noBody, noTurn, typed(parseNothing, s.backup)},

		{"GET /ui", anyone, ignoredQuery, noBody, noTurn, file},
		{"GET /ui/{file...}", anyone, ignoredQuery, noBody, noTurn, file},
		{"GET /openapi.json", anyone, "", noBody, noTurn, file},
	}
}
