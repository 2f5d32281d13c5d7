package main

import "fmt"

// A faultCode is the stable name of one way in which a call can fail.
type faultCode string

const (
	codeBadJSON         faultCode = "bad_json"
	codeBodyTimeout     faultCode = "body_timeout"
	codeBodyTooLarge    faultCode = "body_too_large"
	codeBadEncoding     faultCode = "unsupported_encoding"
	codeOverShare       faultCode = "over_share"
	codeInvalidValue    faultCode = "invalid_value"
	codeMissingField    faultCode = "missing_field"
	codeUnknownField    faultCode = "unknown_field"
	codeInvalidBatch    faultCode = "invalid_batch"
	codeKeyReused       faultCode = "idempotency_key_reused"
	codeTotalTooLarge   faultCode = "total_too_large"
	codeBadAdminKey     faultCode = "bad_admin_key"
	codeBadMachineKey   faultCode = "bad_machine_key"
	codeBadUserKey      faultCode = "bad_user_key"
	codeBadUserHeader   faultCode = "bad_user_header"
	codeForbidden       faultCode = "forbidden"
	codeBadPath         faultCode = "bad_path"
	codeNotFound        faultCode = "not_found"
	codeWrongMethod     faultCode = "method_not_allowed"
	codeHoldClosed      faultCode = "hold_closed"
	codePlanInUse       faultCode = "plan_in_use"
	codeDayClosed       faultCode = "day_closed"
	codeTableFull       faultCode = "table_full"
	codeEventsRemoved   faultCode = "events_removed"
	codeClientGone      faultCode = "client_gone"
	codeOldProtocol     faultCode = "http_1_1_required"
	codeProxyMisconfig  faultCode = "proxy_misconfigured"
	codeUntrustedProxy  faultCode = "untrusted_proxy"
	codeInternal        faultCode = "internal_error"
	codeOverloaded      faultCode = "overloaded"
	codeDiskLow         faultCode = "disk_low"
	codeStoreNotWriting faultCode = "store_unavailable"
)

// A fault is an error that the caller may see. Its detail says how to put it right.
type fault struct {
	code   faultCode
	field  string
	detail string
	items  []itemFault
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

func notFound(detail string) *fault { return &fault{code: codeNotFound, detail: detail} }

func tableFull(most int, whatAndRemedy string) *fault {
	return &fault{code: codeTableFull, detail: fmt.Sprintf("there can be at most %d %s", most, whatAndRemedy)}
}
