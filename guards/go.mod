module meterd/guards

go 1.26.0
