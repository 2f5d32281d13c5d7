package main

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
)

// Members move between two pools while they consume, batch, hold, settle and void. Each pool's allowance and grants
// must then be used up to the last token and no further, and each member must have stayed under its own cap.
func TestPoolsAreExactWhileMembersJoinAndLeave(t *testing.T) {
	const members, memberCap, poolRoom = 12, 40, 150
	r := newMeterRig(t)
	pools := []string{"a", "pool-z"} // One is locked before its members, and one after.
	r.setPlan("seat", limits(entry("images", "day", memberCap)))
	for _, pool := range pools {
		r.setQuota(pool, `"daily_limit":"unlimited",`+limits(entry("input", "month", 3*(poolRoom-60)), entry("output", "month", 0), entry("images", "hour", 1000)))
		for range 3 {
			r.addGrant(pool, 3*20)
			r.grant(pool, "output", 2*poolRoom).want(201)
		}
	}
	member := func(i int) string { return fmt.Sprint("m", i%members) }
	for i := range members {
		r.setQuota(member(i), `"plan":"seat","parent":`+toJSON(pools[i%2]))
	}
	cost := quantities(`"input":3,"output":2,"images":1`)
	var charged atomic.Int64
	statuses := concurrently(700, func(i int) (answer reply) {
		switch user := member(i); i % 7 {
		case 0:
			return r.tryQuota(user, `"parent":`+toJSON(pools[i/7%5%2]))
		case 1, 2:
			if answer = r.hold(user, 1, cost); answer.status == 201 {
				answer = r.settleWith(answer.field("hold_id"), cost)
			}
		case 3:
			answer = r.consumeBatch(usageBody(user, "chat", cost), usageBody(member(i+5), "chat", cost))
			charged.Add(int64(strings.Count(answer.text, `"allowed":true`)))
			return answer
		case 4:
			if answer = r.consume(user, "chat", cost); answer.status == 200 {
				return r.void(user, answer.field("event_id"))
			}
		default:
			answer = r.consume(user, "chat", cost)
		}
		if answer.status == 200 {
			charged.Add(1)
		}
		return answer
	})
	equal(t, "calls that were answered 200 or 429", statuses[200]+statuses[429], 700)

	r.losePower()
	joined := 0
	for _, pool := range pools {
		for r.consume(pool, "chat", cost).status == 200 { // A last void may have left room.
			charged.Add(1)
		}
		r.wantLimit(pool, fmt.Sprintf(`"meter":"input","used":%d,"credited":%d,"held":0,"remaining":0`, 3*poolRoom, 3*60))
		r.wantLimit(pool, fmt.Sprintf(`"meter":"output","credited":%d,"remaining":%d`, 2*poolRoom, 4*poolRoom))
		counted := decodeReply[struct{ Members int }](r.status(pool)).Members
		equal(t, "listed members", len(pages(r.admin(), "/quotas?limit=100&parent="+pool, "quotas", "user_id")), counted)
		joined += counted
	}
	equal(t, "members", joined, members)
	equal(t, "charged calls", charged.Load(), 2*poolRoom)
	for i := range members {
		if used := decodeReply[struct{ Used int }](r.status(member(i))).Used; used > memberCap {
			t.Errorf("%s used %d images", member(i), used)
		}
	}
	r.verified()
}

func TestEachKindOfLimitAdmitsExactlyItsRoom(t *testing.T) {
	for _, per := range []string{"second", "minute", "hour", "day", "month"} {
		for _, owner := range []string{"7", "org"} {
			r := newPoolRig(t)
			r.setQuota(owner, limits(entry("output", per, 50)))
			statuses := concurrently(60, func(i int) reply {
				if i%2 == 0 {
					return r.hold("7", 1, quantities(`"output":2`))
				}
				return r.consume("7", "a", quantities(`"output":2`))
			})
			equal(t, "refusals by "+owner+"'s "+per, statuses[429], 35)
		}
	}
}
