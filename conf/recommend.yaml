run: ???
user: null              # a user's id; with no user, item or ratings, every user
item: null              # an item's id or title, for the items most like it
ratings: null           # a new user's ratings: a file of item and rating, or 1:5,50:3.5
n: 10
min_ratings: null       # items with fewer ratings come last; null is 2 to 5, by the data
titles: null            # a file of ids and titles, in place of the run's own
out: null               # a .csv, .tsv or .parquet file; null prints the list
device: auto
