defaults:
  - _self_
  - train

select:
  grid: {}              # written as model.l2=0.1,1,10; empty is the course's grid for the model
  folds: null           # null chooses on the validation rows
  metric: null          # accuracy, balanced_accuracy, f1, roc_auc, log_loss, cost:N, rmse, mae, deviance or ndcg_at_10; null suits the data
