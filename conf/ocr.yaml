run: ???                # from thetalab train experiment=ocr
data:
  path: ???             # a picture, or a folder of them
out: ???                # a .csv file
annotate: true          # draw the words on copies, in a folder named after out
word_list: null         # a text file of words to expect
cropped: false          # each picture is one word: give the best guess, however unsure
min_confidence: 0.35
device: auto
