package main

import (
	"context"
	"encoding/json"
	"time"
)

// An actor is the admin request behind a change.
type actor struct {
	RequestID string `json:"request_id"`
	AdminKey  string `json:"admin_key"` // a fingerprint
}

// An auditEntry is stored in the same commit as the change that it describes.
type auditEntry struct {
	Time time.Time `json:"time"`
	actor
	Action string  `json:"action"`
	Target string  `json:"target"`
	Before audited `json:"before"`
	After  audited `json:"after"`
}

// audited are the values that an entry can show. Nil stands for none.
type audited interface{ isAudited() }

func (plan) isAudited()          {}
func (quotaRecord) isAudited()   {}
func (apiKey) isAudited()        {}
func (eventRecord) isAudited()   {}
func (closeRecord) isAudited()   {}
func (declaredMeter) isAudited() {}
func (grantRecord) isAudited()   {}

func (c *conditions) audit(by actor, action, target string, before, after audited) *auditEntry {
	return &auditEntry{c.timestamp(), by, action, target, before, after}
}

func (m *meter) listAudit(ctx context.Context, before position, visit func(position, json.RawMessage) error) error {
	return m.ledger.read(ctx, func(v view) error { return v.audit(before, visit) })
}
