// These tests are compiled together with a client that oapi-codegen generates, and call a running server.
package client

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"
)

func header(name, value string) RequestEditorFn {
	return func(_ context.Context, r *http.Request) error {
		r.Header.Set(name, value)
		return nil
	}
}

var (
	ctx       = context.Background()
	api       = must(NewClientWithResponses(os.Getenv("METERD_URL")))
	asAdmin   = header("X-Admin-Key", os.Getenv("ADMIN_KEY"))
	asMachine = header("X-Machine-Key", os.Getenv("MACHINE_KEY"))
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func user(text string) UserId {
	id := new(UserId)
	return *must(id, id.FromUserIdText(text))
}

func limit(units int64) *NamedLimit {
	named := new(NamedLimit)
	return must(named, named.FromNamedLimit0(units))
}

func TestUsageFromPlanToInvoice(t *testing.T) {
	id := user("7")
	must(api.SetPlanWithResponse(ctx, "pro", PlanRequest{DailyLimit: limit(10)}, asAdmin))
	equal(t, "the plan's limit", *must(api.ListPlansWithResponse(ctx, asAdmin)).JSON200.Plans[0].DailyLimit, 10)
	quota := must(api.SetQuotaWithResponse(ctx, nil, QuotaRequest{UserId: id, Plan: new("pro")}, asAdmin)).JSON200
	equal(t, "the user", must(quota.UserId.AsUserId0()), 7)
	equal(t, "the monthly limit", quota.MonthlyLimit, nil)

	once, event := &RecordUsageParams{IdempotencyKey: new("a")}, RecordRequest{UserId: id, Endpoint: "GET /orders"}
	recorded := must(api.RecordUsageWithResponse(ctx, once, event, asMachine)).JSON201
	equal(t, "a repeat is a duplicate", *must(api.RecordUsageWithResponse(ctx, once, event, asMachine)).JSON201.Duplicate, true)
	late := RecordRequest{UserId: id, Endpoint: "GET /orders", Quantity: new(int64(2)), OccurredAt: new(time.Now().Add(-time.Minute))}
	equal(t, "the batch", must(api.RecordBatchWithResponse(ctx, BatchRequest{Events: []RecordRequest{event, late}}, asMachine)).JSON200.Recorded, 2)
	equal(t, "the check", *must(api.CheckUsageWithResponse(ctx, CheckRequest{UserId: id}, asMachine)).JSON200.Remaining, 6)
	consumed := must(api.ConsumeUsageWithResponse(ctx, nil, ConsumeRequest{UserId: id, Endpoint: "chat"}, asMachine)).JSON200
	equal(t, "used after a consume", consumed.Used, 5)

	work := HoldRequest{UserId: id, Endpoint: "chat", Quantity: 4}
	freed := must(api.CreateHoldWithResponse(ctx, nil, work, asMachine)).JSON201
	refused := must(api.CreateHoldWithResponse(ctx, nil, work, asMachine))
	equal(t, "the refusal", refused.ApplicationproblemJSON429.Reason, "daily_limit")
	equal(t, "it says when to retry", *refused.Headers429.RetryAfter > 0, true)
	equal(t, "the release", must(api.ReleaseHoldWithResponse(ctx, freed.HoldId, asMachine)).StatusCode(), 204)
	held := must(api.CreateHoldWithResponse(ctx, nil, work, asMachine)).JSON201
	equal(t, "the settle", must(api.SettleHoldWithResponse(ctx, held.HoldId, nil, SettleRequest{Quantity: 5}, asMachine)).JSON200.Quantity, 5)
	voided := must(api.VoidEventWithResponse(ctx, "7", recorded.EventId, VoidRequest{Reason: "wrong"}, asAdmin)).JSON200
	equal(t, "the void", voided.VoidReason, "wrong")

	today := &recorded.DayKey
	page := must(api.ListEventsWithResponse(ctx, "7", &ListEventsParams{Date: today, Limit: new(3)}, asMachine)).JSON200
	page = must(api.ListEventsWithResponse(ctx, "7", &ListEventsParams{Cursor: page.NextCursor}, asMachine)).JSON200
	equal(t, "events on the second page", len(page.Events), 2)
	equal(t, "its cursor", page.NextCursor, nil)
	breakdown := must(api.GetBreakdownWithResponse(ctx, "7", &GetBreakdownParams{From: today, To: today}, asMachine)).JSON200
	equal(t, "the day's units", must(breakdown.AsRangeBreakdown()).Days[0].Quantity, 9)
	equal(t, "the top user's units", must(api.GetOverviewWithResponse(ctx, nil, asAdmin)).JSON200.Top[0].Quantity, 9)

	through := Date{Time: today.AddDate(0, 0, -1)}
	equal(t, "the close", must(api.CloseDaysWithResponse(ctx, CloseRequest{Through: through}, asAdmin)).JSON200.ClosedThrough, through)
	equal(t, "the last audit entry", must(api.ListAuditWithResponse(ctx, nil, asAdmin)).JSON200.Entries[0].Action, "usage.close")
	// With a default response, the client would take JSON Lines for a problem.
	for format, row := range map[ExportUsageParamsFormat]string{"csv": ",chat,2,6\n", "jsonl": `"count":2,"quantity":6}`} {
		export := must(api.ExportUsageWithResponse(ctx, &ExportUsageParams{From: today, To: today, Format: &format}, asAdmin))
		equal(t, "the export has "+row, strings.Contains(string(export.Body), row), true)
		equal(t, "its closed day", *export.Headers200.XClosedThrough, through)
	}
}

// A null clears a quota's field, so the client must not send one for a field that is not set.
func TestQuotaUpdateKeepsOtherFields(t *testing.T) {
	whole := QuotaRequest{
		UserId: user("kept"), Plan: new("kept"), DailyLimit: limit(1), MonthlyLimit: limit(2), RateLimit: limit(3), RateWindowSeconds: new(4),
		EndpointLimits: &map[string]*NamedLimit{"chat": limit(5)}, Enforce: new(false), BillingDay: new(6), Suspended: new(true),
	}
	must(api.SetPlanWithResponse(ctx, "kept", PlanRequest{}, asAdmin))
	set := func(change QuotaRequest) string {
		reply := must(api.SetQuotaWithResponse(ctx, nil, change, asAdmin))
		equal(t, "the status", reply.StatusCode(), 200)
		settings, _, _ := strings.Cut(string(reply.Body), `"updated_at"`)
		return settings
	}
	want := set(whole)
	equal(t, "the quota", set(QuotaRequest{UserId: whole.UserId, DailyLimit: limit(1)}), want)
	equal(t, "the quota", set(QuotaRequest{UserId: whole.UserId, Suspended: new(true)}), want)
}

func TestKeysAndTheGate(t *testing.T) {
	for _, id := range []string{"org_9f2", "gid://app/Customer/1234", "012345678901", "a#b?c%,d"} {
		key := must(api.CreateKeyWithResponse(ctx, KeyRequest{UserId: user(id), ExpiresAt: new(time.Now().Add(time.Hour))}, asAdmin)).JSON201
		asHolder := header("Authorization", "Bearer "+key.Key)
		equal(t, "the listed key", must(api.ListKeysWithResponse(ctx, &ListKeysParams{UserId: &id}, asAdmin)).JSON200.Keys[0].KeyId, key.KeyId)
		passed := must(api.GateWithResponse(ctx, &GateParams{XForwardedMethod: "GET", XForwardedUri: "/a?b=c"}, asMachine, asHolder))
		equal(t, "the gate's user", passed.Headers200.XUserId, id)
		equal(t, "the holder", must(must(api.GetOwnStatusWithResponse(ctx, asHolder)).JSON200.UserId.AsUserIdText()), id)
		equal(t, "used by "+id, must(api.GetStatusWithResponse(ctx, id, asHolder)).JSON200.Used, 1)

		equal(t, "the revocation", must(api.RevokeKeyWithResponse(ctx, key.KeyId, asAdmin)).StatusCode(), 204)
		refused := must(api.GetOwnStatusWithResponse(ctx, asHolder))
		equal(t, "the problem", refused.ApplicationproblemJSON401.Code, "bad_user_key")
		equal(t, "the challenge", refused.Headers401.WWWAuthenticate, "Bearer")
	}
}

func TestMetersFromGrantToErasure(t *testing.T) {
	org, member := user("org"), user("member")
	equal(t, "the unit", *must(api.DeclareMeterWithResponse(ctx, "input", MeterRequest{Unit: new("tokens")}, asAdmin)).JSON200.Unit, "tokens")
	prepaid := LimitEntries{{Meter: "input", Per: "month", Limit: *limit(0)}}
	must(api.SetQuotaWithResponse(ctx, nil, QuotaRequest{UserId: org, Limits: &prepaid}, asAdmin))
	equal(t, "the parent", must(must(api.SetQuotaWithResponse(ctx, nil, QuotaRequest{UserId: member, Parent: &org}, asAdmin)).JSON200.Parent.AsUserIdText()), "org")
	pack := must(api.CreateGrantWithResponse(ctx, nil, GrantRequest{UserId: org, Meter: "input", Quantity: 100}, asAdmin)).JSON201

	held := must(api.CreateHoldWithResponse(ctx, nil, HoldRequest{UserId: member, Endpoint: "chat", Quantities: &Quantities{"input": 90}}, asMachine)).JSON201
	must(api.SettleHoldWithResponse(ctx, held.HoldId, nil, SettleRequest{Quantities: &Quantities{"input": 40}}, asMachine))
	call := ConsumeRequest{UserId: member, Endpoint: "chat", Quantities: &Quantities{"input": 50}}
	results := must(api.ConsumeBatchWithResponse(ctx, ConsumeBatchRequest{Events: []ConsumeRequest{call, call}}, asMachine)).JSON200.Results
	equal(t, "the first call", results[0].Allowed, true)
	equal(t, "the room for the second", *results[1].RefusedBy.Remaining, 10)
	equal(t, "what was drawn", must(api.ListGrantsWithResponse(ctx, &ListGrantsParams{UserId: "org"}, asAdmin)).JSON200.Grants[0].Drawn, 90)
	equal(t, "the withdrawal", must(api.WithdrawGrantWithResponse(ctx, pack.GrantId, asAdmin)).StatusCode(), 204)

	heir := must(api.EraseUserWithResponse(ctx, "member", asAdmin)).JSON200.ErasedAs
	pool := must(must(api.GetBreakdownWithResponse(ctx, "org", nil, asAdmin)).JSON200.AsDayBreakdown())
	equal(t, "the pool's input", pool.Quantities["input"], 90)
	equal(t, "its member", must((*pool.Members)[0].UserId.AsUserIdText()), heir)
}
