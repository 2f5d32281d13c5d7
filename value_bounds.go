package main

import "time"

// The bounds on what callers send.
const (
	maxBodyBytes       = 64 << 10
	maxBatchBytes      = 1 << 20
	maxHeaderBytes     = 32 << 10
	maxBatchEvents     = 1000
	maxMethodOverrides = 8
	maxUserIDBytes     = 255
	maxEndpointBytes   = 256
	maxPlanNameBytes   = 64
	maxMeterNameBytes  = 32
	maxUnitChars       = 32
	maxQuantities      = 16 // meters in one event
	maxKeyChars        = 128
	maxNoteChars       = 500
	maxQuantity        = 1_000_000_000_000
	maxLimit           = 999_999_999_999_999 // a RateLimit field has at most 15 digits
	maxExactInteger    = 1 << 53             // JavaScript rounds integers past it
	maxWindowSeconds   = 86_400
	maxHoldSeconds     = 86_400
	maxRangeDays       = 366
	maxEndpointSumDays = 62 // An export by endpoint holds one user's endpoints of so many days in memory.
	maxPageSize        = 1000
	maxEventLead       = 5 * time.Minute
	lateDays           = 35 // how long late events, retries and settles are taken
	lateWindow         = lateDays * 24 * time.Hour
	defaultPageSize    = 100
	defaultHoldTTL     = 300 * time.Second
	defaultRateWindow  = 60
)

// The bounds on tables and queues.
const (
	maxDayEndpoints        = 1000
	maxEndpointLimits      = 1000
	maxOpenHolds           = 1000
	maxLimitEntries        = 1000
	maxPoolHolds           = 100_000
	maxHeldSums            = 64
	maxMembers             = 100_000
	maxListedMembers       = 1000
	maxSurveyedPools       = 20_000
	maxMeters              = 64
	maxLiveGrants          = 1000
	maxSpendableGrants     = 10_000 // with the expired ones that a late event can still draw on
	maxPlanNames           = 10_000 // with the deleted plans that past invoices rest on
	maxPlans               = 1000
	maxBillingChanges      = 1000
	maxQueuedWrites        = 100_000
	maxBufferedBodies      = 32 << 20
	maxRefusalLines        = 5000 // in the log, each second
	maxBufferedLog         = 1 << 20
	maxGateRepeats         = 32_768
	maxStreams             = 8
	maxWideBreakdowns      = 1
	maxPageBytes           = 1 << 20 // ends a page of large items early
	maxRecordBytes         = 4 << 20 // well above the largest record, an audited quota
	maxAlertBackOff        = time.Hour
	maxAlertsAtOnce        = 16
	maxInternalConnections = 256
)
