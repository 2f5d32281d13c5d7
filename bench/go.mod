module meterd/bench

go 1.26.0
