run: ???
user: null              # a user's id; with no user, item, items or ratings, every user
item: null              # an item's id or title, for the items most like it
items: null             # what a new user has taken up: a file, or ids or titles such as 1,50
ratings: null           # a new user's ratings: a file of item and rating, or 1:5,50:3.5
n: 10
repeats: false          # after a log, true ranks what the user has along with new items
order: null             # ranking, where the run has that model, or rating
min_ratings: null       # items with fewer users come last; null suits the data and the order
titles: null            # a file of ids and titles, in place of the run's own
out: null               # a .csv, .tsv or .parquet file; null prints the list
device: auto
