package main

import (
	"bufio"
	"bytes"
	"compress/flate"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// A backup is its first line, a DEFLATE stream of labels and values, each after its length, and the SHA-256 of all
// that came before. In version 2 each such pair is a record. In version 1 it is a key and a value of store format 1.
const (
	backupMagic   = "meterd backup 2\n"
	backupMagicV1 = "meterd backup 1\n"
)

var (
	errNotBackup     = errors.New("it is not a meterd backup, or a newer meterd wrote it")
	errDamagedBackup = errors.New("it is cut off or altered: its checksum does not match")
)

// backup tells begin how far days are closed, before it writes the first byte.
func (m *meter) backup(ctx context.Context, begin func(closed day) error, w io.Writer) error {
	return m.ledger.read(ctx, func(v view) error {
		return writeBackup(w, func(visit func(*record) error) error {
			return v.records(func(r *record) error {
				if r.head != nil {
					if err := begin(r.head.closedThrough); err != nil {
						return err
					}
				}
				return visit(r)
			})
		})
	})
}

func writeBackup(w io.Writer, records recordList) error {
	digest := sha256.New()
	hashed := io.MultiWriter(w, digest)
	compressor, _ := flate.NewWriter(hashed, flate.BestSpeed) // It fails only for an unknown level.
	var pairs recordEncoder
	err := records(func(r *record) (err error) {
		if r.head != nil {
			_, err = io.WriteString(hashed, backupMagic)
		}
		if err == nil {
			_, err = compressor.Write(pairs.encode(r))
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := compressor.Close(); err != nil {
		return err
	}
	_, err = w.Write(digest.Sum(nil))
	return err
}

// A backupFile has passed its checksum.
type backupFile struct {
	isV1       bool
	compressed *io.SectionReader
	progress   io.Writer // It is given the compressed bytes as they are read, and can fail the read.
}

func checkBackup(file io.ReaderAt, size int64) (*backupFile, error) {
	magic, stated := make([]byte, len(backupMagic)), make([]byte, sha256.Size)
	if _, err := file.ReadAt(magic, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(magic) != backupMagic && string(magic) != backupMagicV1 {
		return nil, errNotBackup
	}
	start, end := int64(len(magic)), size-sha256.Size
	if end < start {
		return nil, errDamagedBackup
	}
	digest := sha256.New()
	_, copyErr := io.Copy(digest, io.NewSectionReader(file, 0, end))
	if _, err := io.ReadFull(io.NewSectionReader(file, end, sha256.Size), stated); copyErr != nil || err != nil {
		return nil, firstError(copyErr, err)
	}
	if !bytes.Equal(stated, digest.Sum(nil)) {
		return nil, errDamagedBackup
	}
	return &backupFile{string(magic) == backupMagicV1, io.NewSectionReader(file, start, end-start), io.Discard}, nil
}

// records is the recordList of a backup of version 2.
func (b *backupFile) records(visit func(*record) error) error {
	pairs := recordDecoder{visit: visit}
	err := b.pairs(pairs.decode)
	if err == nil && !pairs.hasHead {
		return unreadable(errDamagedRecord)
	}
	return err
}

// pairs reads the backup from its start. Label and value last for one visit.
func (b *backupFile) pairs(visit func(label, value []byte) error) error {
	compressed := io.TeeReader(io.NewSectionReader(b.compressed, 0, b.compressed.Size()), b.progress)
	stream := bufio.NewReaderSize(flate.NewReader(bufio.NewReaderSize(compressed, 64<<10)), 64<<10)
	var label, value []byte
	for {
		var labelErr, err error
		if label, labelErr = readCounted(stream, label); labelErr == io.EOF { //nolint:errorlint // the bare EOF is the clean end
			return nil
		}
		value, err = readCounted(stream, value)
		if err = firstError(labelErr, err); err != nil || len(label) == 0 {
			return unreadable(firstError(err, errDamagedRecord))
		}
		if err := visit(label, value); err != nil {
			return err
		}
	}
}

func unreadable(cause error) error { return fmt.Errorf("its records cannot be read: %w", cause) }

func appendCounted(to, part []byte) []byte {
	return append(binary.AppendUvarint(to, uint64(len(part))), part...)
}

func readCounted(r *bufio.Reader, buffer []byte) ([]byte, error) {
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return nil, err
	}
	if size > maxRecordBytes {
		return nil, errDamagedRecord
	}
	buffer = append(buffer[:0], make([]byte, size)...)
	if _, err = io.ReadFull(r, buffer); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return buffer, err
}
