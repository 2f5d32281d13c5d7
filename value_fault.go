package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
)

// A faultCode is the stable name of one way in which a call can fail, and the status that it is sent with.
type faultCode struct {
	name   string
	status int
}

var (
	codeBadJSON         = faultCode{"bad_json", 400}
	codeBadAdminKey     = faultCode{"bad_admin_key", 401}
	codeBadMachineKey   = faultCode{"bad_machine_key", 401}
	codeBadUserKey      = faultCode{"bad_user_key", 401}
	codeBadUserHeader   = faultCode{"bad_user_header", 401}
	codeForbidden       = faultCode{"forbidden", 403}
	codeBadPath         = faultCode{"bad_path", 403}
	codeNotFound        = faultCode{"not_found", 404}
	codeWrongMethod     = faultCode{"method_not_allowed", 405}
	codeBodyTimeout     = faultCode{"body_timeout", 408}
	codeHoldClosed      = faultCode{"hold_closed", 409}
	codePlanInUse       = faultCode{"plan_in_use", 409}
	codeMeterInUse      = faultCode{"meter_in_use", 409}
	codeHasMembers      = faultCode{"has_members", 409}
	codeKeyExists       = faultCode{"key_exists", 409}
	codeDayClosed       = faultCode{"day_closed", 409}
	codeTableFull       = faultCode{"table_full", 409}
	codeEventsRemoved   = faultCode{"events_removed", 410}
	codeBodyTooLarge    = faultCode{"body_too_large", 413}
	codeBadEncoding     = faultCode{"unsupported_encoding", 415}
	codeInvalidValue    = faultCode{"invalid_value", 422}
	codeMissingField    = faultCode{"missing_field", 422}
	codeUnknownField    = faultCode{"unknown_field", 422}
	codeInvalidBatch    = faultCode{"invalid_batch", 422}
	codeKeyReused       = faultCode{"idempotency_key_reused", 422}
	codeTotalTooLarge   = faultCode{"total_too_large", 422}
	codeOverShare       = faultCode{"over_share", 429}
	codeAddressLimit    = faultCode{"address_limit", 429}
	codeClientGone      = faultCode{"client_gone", 499} // This is nginx's status for a client that left.
	codeProxyMisconfig  = faultCode{"proxy_misconfigured", 500}
	codeUntrustedProxy  = faultCode{"untrusted_proxy", 500}
	codeInternal        = faultCode{"internal_error", 500}
	codeOverloaded      = faultCode{"overloaded", 503}
	codeDiskLow         = faultCode{"disk_low", 503}
	codeStoreNotWriting = faultCode{"store_unavailable", 503}
	codeOldProtocol     = faultCode{"http_1_1_required", 505}
)

// A fault is an error that the caller may see. Its detail says how to put it right.
type fault struct {
	code   faultCode
	field  string
	detail string
	items  []itemFault
	wait   time.Duration // how long the caller should wait before it tries again, if that is known
}

// An itemFault is the fault of one event in a batch.
type itemFault struct {
	index int
	*fault
}

func (f *fault) Error() string { return f.detail }

func invalid(field, detail string) *fault {
	return &fault{code: codeInvalidValue, field: field, detail: field + " " + detail}
}

func missing(field string) *fault {
	return &fault{code: codeMissingField, field: field, detail: field + " is required; add it to the JSON body"}
}

// renamed blames another field for a fault that a shared parser found.
func renamed(err error, field string) error {
	if f, ok := errors.AsType[*fault](err); ok {
		return &fault{code: f.code, field: field, detail: field + strings.TrimPrefix(f.detail, f.field)}
	}
	return err
}

func notFound(detail string) *fault { return &fault{code: codeNotFound, detail: detail} }

func tableFull(most int, whatAndRemedy string) *fault {
	return &fault{code: codeTableFull, detail: fmt.Sprintf("there can be at most %d %s", most, whatAndRemedy)}
}

// firstError returns the first that is not nil. Every step in its arguments runs, even after one has failed.
func firstError(errs ...error) error { return cmp.Or(errs...) }
