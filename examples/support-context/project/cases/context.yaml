- id: customer-sees-no-notes
  kind: guard
  environment: production
  providers: {crm: Gold member since 2019}
  expect:
    context: {require: [refund-policy, crm], forbid: [engineering-notes], max_tokens: 500}
- id: engineer-sees-notes
  environment: internal
  providers: {crm: Staff account}
  expect:
    context: {require: [refund-policy, engineering-notes]}
