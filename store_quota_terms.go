package main

import (
	"bytes"
	"hash/maphash"
	"sync/atomic"
	"time"
)

// A termsHash stands for a stored quota without its time. Most users have one of a few, and JSON is slow to read.
type termsHash uint64

// recentTerms holds only small quotas.
var recentTerms [1024]atomic.Pointer[knownTerms]

const maxKnownTermsBytes = 512

type knownTerms struct {
	hash  termsHash
	quota *quota
}

func (h termsHash) slot() *atomic.Pointer[knownTerms] {
	return &recentTerms[h%termsHash(len(recentTerms))]
}

// quota returns nil unless the terms have been read lately.
func (h termsHash) quota(updatedAt time.Time) *quota {
	known := h.slot().Load()
	if known == nil || known.hash != h {
		return nil
	}
	q := *known.quota
	q.UpdatedAt = updatedAt
	return &q
}

// decodeQuota returns a hash of 0 for a quota that is not remembered.
func decodeQuota(value []byte) (*quota, termsHash, error) {
	terms, last, _ := bytes.Cut(value, []byte(`"updated_at":`))
	var updatedAt time.Time
	if len(value) > maxKnownTermsBytes || updatedAt.UnmarshalJSON(bytes.TrimSuffix(last, []byte("}"))) != nil {
		q, err := decodeDocument[quota](value)
		return q, 0, err
	}
	hash := termsHash(maphash.Bytes(nameSeed, terms))
	if q := hash.quota(updatedAt); q != nil {
		return q, hash, nil
	}
	q, err := decodeDocument[quota](value)
	if err == nil {
		hash.slot().Store(&knownTerms{hash, q})
	}
	return q, hash, err
}
