runs: ???               # [a,b]: the folders of runs, or of sweeps
out: null               # a new folder; null makes one under runs/
rank_by: null           # a validation metric; null is the runs' usual one
