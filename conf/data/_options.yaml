# Every data option. Each named set starts from this file.
name: null
path: null              # your own file or folder; it takes the place of the named set
target: null            # the column to predict
target_transform: null  # log learns a skewed positive number by its logarithm
positive: null          # of two classes, the one that metrics are about; null is yes, or the rarer
test_path: null         # a ready-made test file
dir: null               # where named sets and course files lie
stream: false           # read a piece at a time, for data larger than memory
split: [0.6, 0.2, 0.2]  # training, validation, test

features: []            # learn from these columns only
drop: []                # do not learn from these
types: null             # +data.types.zip=category; number, boolean, date, time, duration, label, tags, text, identifier
derived: null           # +data.derived.area=length*width
missing: null           # your own marks for a gap, such as [unknown,-1]; [] keeps -999 a number
max_terms: null         # the most terms of a text column; with null, very many classes make them share features
ids: []                 # columns that are copied into predictions, and not learned from

weight: null            # a column of row weights
class_weight: null      # balanced, or [spam:5,ham:1]
group: null             # rows that share a value of this column stay in one part
time: null              # train on the earliest rows by this column, and test on the latest

# For model=collaborative, where target is the column of ratings. In a log, weight is an amount.
user: null              # the column of user ids, if its name is unusual
item: null              # the column of item ids
titles: null            # a file of item ids and titles
item_features: null     # a file of item ids and features, for content-based training

# For experiment=spam.
messages: null          # read mail or text as ngrams (tf-idf of characters) or words (their presence)
stem: english           # another language, or false
fold_case: true

# Needed only where a file is ambiguous.
encoding: null
separator: null         # comma, semicolon, tab, space, or the characters themselves
header: null            # true, false, or the number of the row that holds the names
ignore_rows: []         # row numbers and ranges, such as [2,10-12]
decimal: null           # point or comma
day_first: null         # true if 01/02/2024 is in February
sheet: null             # a sheet's name or number
image_size: null        # a side in pixels, or [height,width]
max_megabytes: 2048     # the most that a file may unpack to
