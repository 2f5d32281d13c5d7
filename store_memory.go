package main

import "unsafe"

// memoryShares are the bounds, in bytes, on all that the embedded ledger keeps in memory.
type memoryShares struct {
	// The other three borrow from accounts, since most servers need little of them.
	accounts, windows, keyOwners, receiptFilter int64

	// pebble charges its memtables to its cache of blocks. It keeps both outside Go's heap, unless it was built without cgo.
	blocks, memTable int64
}

const defaultMemory = 256 << 20

// shareMemory gives out five eighths of the memory of the process. The rest is for the program, for calls under way, and for garbage.
func shareMemory(total int64) memoryShares {
	return memoryShares{
		accounts: total * 7 / 16, windows: total / 7, keyOwners: total / 14, receiptFilter: total / 5,
		blocks: total * 3 / 16, memTable: min(total/32, 64<<20),
	}
}

// textBytes is what the allocator takes for a string.
func textBytes(text string) int { return (len(text) + len(text)/16 + 15) &^ 15 }

// mapEntryBytes is what a map takes for a string key and a value, when it is as empty as just after it has grown.
func mapEntryBytes(value uintptr) int { return 2 * (16 + int(value) + 1) }

func sliceBytes[T any](list []T) int { return cap(list) * int(unsafe.Sizeof(list[0])) }
