package main

import (
	"context"
	"errors"
	"iter"
)

func (*snapshot) records(func(*record) error) error { return errors.ErrUnsupported }

func (*embeddedLedger) load(context.Context, iter.Seq2[*record, error]) error {
	return errors.ErrUnsupported
}
