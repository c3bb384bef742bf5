defaults:
  - _self_
  - train

diagnose:
  reachable: null       # an error that you know can be reached: an RMSE, or 0.05 for 95% right
  metric: null          # accuracy, balanced_accuracy, f1, roc_auc, log_loss, cost:N, rmse, mae, deviance or ndcg_at_10; null suits the data
  repeats: null         # divisions of the rows; null is 2 to 10, fewer as the data grows
  max_rows: null        # curves use a sample above this; null is at most 20,000
  worst: 16             # how many of the worst validation rows to show
