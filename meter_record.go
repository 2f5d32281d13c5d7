package main

import "encoding/json"

// A record is one thing that a ledger keeps. Backups and verify are written on records, so they serve every ledger.
//
// One of its pointers is set. The head comes first and the events last, by day and then by id.
// Whatever a ledger derives from records, such as its indexes, is not among them.
type record struct {
	head   *ledgerHead
	hold   *hold
	grant  *grant
	apiKey *apiKey
	alert  *alert
	audit  *storedAudit
	event  *event

	user    userID // whose the ones below are
	quota   *quota
	counter *counter
	member  *memberTotal
	receipt *receipt
	mark    *alertMark
}

type ledgerHead struct {
	settings       // with the steady clock as it was last stored
	eventsKeptFrom day
}

type storedAudit struct {
	at    position
	entry json.RawMessage
}

// A recordList lists the same records each time that it is called, as view.records does.
type recordList func(visit func(*record) error) error

// all is the list as ledger.load takes it.
func (list recordList) all(yield func(*record, error) bool) {
	err := list(func(r *record) error {
		if !yield(r, nil) {
			return errEnough
		}
		return nil
	})
	if err = unlessEnough(err); err != nil {
		yield(nil, err)
	}
}
