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

// shareMemory sets some aside for the program itself, and gives out three quarters of the
// rest. With less room than that for calls under way and for garbage, the collector would never rest.
func shareMemory(total int64) memoryShares {
	rest := max(total-48<<20, total/2)
	return memoryShares{
		accounts: rest * 7 / 13, windows: rest * 2 / 11, keyOwners: rest / 12, receiptFilter: rest / 4,
		blocks: rest * 3 / 13, memTable: min(total/32, 64<<20),
	}
}

// textBytes is what the allocator takes for a string.
func textBytes(text string) int { return (len(text) + len(text)/16 + 15) &^ 15 }

// mapEntryBytes is what a map takes for a string key and a value, when it is as empty as just after it has grown.
func mapEntryBytes(value uintptr) int { return 2 * (16 + int(value) + 1) }

func sliceBytes[T any](list []T) int { return cap(list) * int(unsafe.Sizeof(list[0])) }
