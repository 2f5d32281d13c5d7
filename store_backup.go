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

	"github.com/cockroachdb/pebble/v2"
)

// A backup is this line, a DEFLATE stream of every key and value, each after
// its length, and the SHA-256 of all that came before.
const backupMagic = "meterd backup 1\n"

var (
	errNotBackup     = errors.New("it is not a meterd backup, or a newer meterd wrote it")
	errDamagedBackup = errors.New("it is cut off or altered: its checksum does not match")
)

func (v *snapshot) writeBackup(w io.Writer) error {
	digest := sha256.New()
	hashed := io.MultiWriter(w, digest)
	if _, err := io.WriteString(hashed, backupMagic); err != nil {
		return err
	}
	compressor, _ := flate.NewWriter(hashed, flate.BestSpeed) // It fails only for an unknown level.
	var record []byte
	err := v.scan(key{0}, key{0xff}, func(k key, value []byte) error {
		record = append(binary.AppendUvarint(record[:0], uint64(len(k))), k...)
		record = append(binary.AppendUvarint(record, uint64(len(value))), value...)
		_, err := compressor.Write(record)
		return err
	})
	if err = firstError(err, compressor.Close()); err != nil {
		return err
	}
	_, err = w.Write(digest.Sum(nil))
	return err
}

// checkBackup returns the compressed records of a backup that is whole.
func checkBackup(file io.ReaderAt, size int64) (*io.SectionReader, error) {
	magic, stated := make([]byte, len(backupMagic)), make([]byte, sha256.Size)
	if _, err := file.ReadAt(magic, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(magic) != backupMagic {
		return nil, errNotBackup
	}
	end := size - sha256.Size
	if end < int64(len(magic)) {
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
	return io.NewSectionReader(file, int64(len(magic)), end-int64(len(magic))), nil
}

// loadBackup fills a new store. Nothing is synced until the end.
func (s *store) loadBackup(compressed io.Reader) error {
	records := bufio.NewReader(flate.NewReader(compressed))
	batch := s.db.NewBatch()
	defer batch.Close()
	var k, value []byte
	for {
		var keyErr, err error
		if k, keyErr = readCounted(records, k); keyErr == io.EOF { //nolint:errorlint // the bare EOF is the clean end
			break
		}
		value, err = readCounted(records, value)
		if err = firstError(keyErr, err); err != nil || len(k) == 0 {
			return fmt.Errorf("its records cannot be read: %w", firstError(err, errDamagedRecord))
		}
		_ = batch.Set(k, value, nil) // Only an indexed batch can fail.
		if batch.Len() > 256<<10 {
			if err := batch.Commit(pebble.NoSync); err != nil {
				return err
			}
			batch.Reset()
		}
	}
	return firstError(batch.Commit(pebble.NoSync), s.anchor(), s.migrate(context.Background()))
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
