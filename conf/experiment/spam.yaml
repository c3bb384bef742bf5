# @package _global_
# Tells spam from ham. data.path names a folder or archive of ham/ and spam/, or a table of text.
defaults:
  - override /model: logistic  # or svm

data:
  name: null
  messages: ngrams  # or words, the course's word-presence vector
  split: [0.7, 0.1, 0.2]
  class_weight: balanced
